# Stops a build that lacks something, with the command that installs it on this system.

function(stop_for_lack_of what)
  execute_process(COMMAND sh ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../scripts/packages.sh advise ${ARGN}
                  OUTPUT_VARIABLE advice)
  message(FATAL_ERROR "tensorlith cannot be built without ${what}.\n${advice}")
endfunction()

function(require_compiler)
  find_program(any_compiler NAMES cc gcc clang NO_CACHE)
  if(NOT any_compiler AND NOT CMAKE_C_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE AND NOT DEFINED ENV{CC})
    stop_for_lack_of("a C compiler and some libraries")
  endif()
endfunction()
