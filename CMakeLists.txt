cmake_minimum_required(VERSION 3.22)

file(STRINGS include/tensorlith/common.h version_line REGEX "define TL_VERSION")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
include(cmake/Missing.cmake)
if(SKBUILD)
  require_compiler()
endif()
project(tensorlith VERSION ${version} LANGUAGES C
        DESCRIPTION "Reads and writes n-dimensional arrays larger than memory")

option(TENSORLITH_TESTS "Build the C tests and the examples (needs cmocka)" OFF)
option(TENSORLITH_PYTHON "Build the Python extension" OFF)
option(TENSORLITH_FUZZ "Build the fuzzers (needs clang)" OFF)
option(TENSORLITH_WERROR "Treat warnings as errors" OFF)
set(TENSORLITH_BUNDLED "" CACHE STRING "The prefix that scripts/build_wheel.sh gives bundled libraries")
set(TENSORLITH_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes
                    -Wvla -Wno-unused-parameter -Wno-missing-field-initializers)
# In C an enumeration's constants are plain integers.
add_compile_options($<$<C_COMPILER_ID:Clang,AppleClang>:-Wno-enum-float-conversion>)
if(TENSORLITH_WERROR)
  add_compile_options(-Werror)
endif()
if(TENSORLITH_SANITIZE)
  add_compile_options(-fsanitize=${TENSORLITH_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TENSORLITH_SANITIZE})
endif()

if(TENSORLITH_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

include(GNUInstallDirs)
include(cmake/Parts.cmake)
include(cmake/Dependencies.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
foreach(folder ${left_out})
  list(FILTER sources EXCLUDE REGEX "/src/${folder}/")
endforeach()
include(cmake/Platform.cmake)
add_library(tensorlith_objects OBJECT ${sources})
# Code may go on on another thread after a wait; see src/platform/fiber.h.
target_compile_options(tensorlith_objects PRIVATE -fno-lto)
target_include_directories(tensorlith_objects PRIVATE include src ${dependency_includes})

foreach(type STATIC SHARED)
  string(TOLOWER ${type} suffix)
  set(target tensorlith_${suffix})
  add_library(${target} ${type} $<TARGET_OBJECTS:tensorlith_objects>)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME tensorlith)
  target_link_libraries(${target} PRIVATE ${dependency_libraries})
  target_include_directories(${target} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
set_target_properties(tensorlith_static PROPERTIES EXPORT_NAME static)
set_target_properties(tensorlith_shared PROPERTIES EXPORT_NAME tensorlith
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
# Worker threads and a signal handler live in the library, so it must never be unloaded.
# macOS unloads none that has thread-local variables.
if(NOT APPLE)
  target_link_options(tensorlith_shared PRIVATE LINKER:-z,nodelete LINKER:--no-undefined)
endif()

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(tensorlith ${cli_sources})
# In a wheel the command and the extension share one copy of the library.
if(SKBUILD)
  set(library tensorlith_shared)
else()
  set(library tensorlith_static)
endif()
target_link_libraries(tensorlith PRIVATE ${library} m -pthread)
if(APPLE)
  target_link_libraries(tensorlith PRIVATE iconv)
else()
  # glibc has it, but in a conda environment GNU libiconv's header may come first.
  find_package(Iconv REQUIRED)
  target_link_libraries(tensorlith PRIVATE Iconv::Iconv)
endif()

if(TENSORLITH_PYTHON)
  add_subdirectory(python)
endif()
if(TENSORLITH_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
if(TENSORLITH_TESTS OR TENSORLITH_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
include(cmake/Manual.cmake)
if(SKBUILD)
  include(cmake/Wheel.cmake)
endif()
include(cmake/Install.cmake)
