# What a wheel holds beside the Python package.

set_target_properties(tensorlith_shared PROPERTIES EXCLUDE_FROM_ALL ON)
install(TARGETS tensorlith DESTINATION ${SKBUILD_SCRIPTS_DIR})

# libcurl and libcrypto are loaded at the first request, so `auditwheel repair` would not see them.
# This empty library needs both, which has them bundled, and is loaded where the system lacks them.
if(TENSORLITH_NETWORK)
  find_library(curl_LIBRARY curl REQUIRED)
  find_library(crypto_LIBRARY crypto REQUIRED)
  file(CONFIGURE OUTPUT network.c CONTENT "const char tl_network[] = \"@PROJECT_VERSION@\";\n")
  add_library(network MODULE ${PROJECT_BINARY_DIR}/network.c)
  target_link_libraries(network PRIVATE -Wl,--no-as-needed ${curl_LIBRARY} ${crypto_LIBRARY})
  install(TARGETS network DESTINATION tensorlith)
  # The extension lies in tensorlith/, and a repaired wheel's command in tensorlith.scripts/.
  set_source_files_properties(src/net/libraries.c PROPERTIES COMPILE_DEFINITIONS
                              [[TL_BUNDLED_NETWORK="$ORIGIN/../tensorlith/libnetwork.so"]])
endif()
