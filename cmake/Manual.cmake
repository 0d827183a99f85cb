# The command prints its own man page and completions, which a cross-build cannot run it for.

if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  return()
endif()

if(SKBUILD)
  set(shared_dir ${SKBUILD_DATA_DIR}/share)
  set(manual_dir ${shared_dir}/man)
else()
  set(shared_dir ${CMAKE_INSTALL_DATADIR})
  set(manual_dir ${CMAKE_INSTALL_MANDIR})
endif()

function(install_printed folder name)
  set(file ${PROJECT_BINARY_DIR}/share/${name})
  add_custom_command(TARGET tensorlith POST_BUILD COMMAND tensorlith ${ARGN} > ${file}
                     BYPRODUCTS ${file} VERBATIM)
  install(FILES ${file} DESTINATION ${folder} COMPONENT manual)
endfunction()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share)
install_printed(${manual_dir}/man1 tensorlith.1 manual)
install_printed(${shared_dir}/bash-completion/completions tensorlith completion bash)
install_printed(${shared_dir}/zsh/site-functions _tensorlith completion zsh)
install_printed(${shared_dir}/fish/vendor_completions.d tensorlith.fish completion fish)
