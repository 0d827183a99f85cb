# Chooses the files of src/platform/, by taking the others out of `sources`. They are chosen here,
# and by no definition, so that all other objects are the same on either platform.

option(TENSORLITH_PORTABLE "Use only what POSIX has, wherever that can do" OFF)

set(platform_dir ${PROJECT_SOURCE_DIR}/src/platform)
if(APPLE)
  set(system darwin)
elseif(CMAKE_SYSTEM_NAME STREQUAL Linux)
  set(system linux)
else()
  message(FATAL_ERROR "There is no platform for ${CMAKE_SYSTEM_NAME}. "
                      "docs/internals/platforms.md says what one needs.")
endif()

list(FILTER sources EXCLUDE REGEX "/src/platform/((linux|darwin|portable)/|posix/ofd_lock)")

# POSIX says nothing of these.
set(platform_files ${system}/acl.c ${system}/mount.c ${system}/process.c)

if(system STREQUAL linux AND NOT TENSORLITH_PORTABLE)
  list(APPEND platform_files linux/cgroup.c linux/file.c linux/memory.c linux/os.c linux/poller.c)
else()
  list(APPEND platform_files portable/file.c portable/memory.c portable/os.c portable/poller.c
                             portable/wait.c)
endif()

if(APPLE)
  include(CheckSymbolExists)
  check_symbol_exists(F_OFD_SETLK fcntl.h has_ofd_locks)
else()
  set(has_ofd_locks ON)
endif()
if(has_ofd_locks AND NOT TENSORLITH_PORTABLE)
  list(APPEND platform_files posix/ofd_lock.c)
else()
  list(APPEND platform_files portable/classic_lock.c)
endif()

list(TRANSFORM platform_files PREPEND ${platform_dir}/ OUTPUT_VARIABLE platform_sources)
list(APPEND sources ${platform_sources})
