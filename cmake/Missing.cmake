# Stops a build that lacks something, with the command that installs it on this system.

function(stop_for_lack_of what)
  execute_process(COMMAND sh ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../scripts/packages.sh advise ${ARGN}
                  OUTPUT_VARIABLE advice)
  message(FATAL_ERROR "tensorlith cannot be built without ${what}.\n${advice}")
endfunction()

function(require_compiler)
  # pip's build sets CC to what Python was built with, even where that is not installed.
  set(names cc gcc clang)
  if(NOT "$ENV{CC}" STREQUAL "")
    separate_arguments(words UNIX_COMMAND "$ENV{CC}")
    list(GET words 0 names)
  endif()
  find_program(any_compiler NAMES ${names} NO_CACHE)
  if(NOT any_compiler AND NOT CMAKE_C_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE)
    stop_for_lack_of("a C compiler and some libraries")
  endif()
endfunction()
