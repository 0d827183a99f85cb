# In a wheel the package's folder is the prefix, with bin/, include/ and lib/ in it.

install(FILES python/_tensorlith_command.py DESTINATION ${SKBUILD_PLATLIB_DIR})
set_target_properties(tensorlith_static PROPERTIES EXCLUDE_FROM_ALL ON)

# A wheel cannot hold links, so the library has one name.
set_property(TARGET tensorlith_shared PROPERTY VERSION)
set_property(TARGET tensorlith_shared PROPERTY SOVERSION)
set_target_properties(tensorlith_shared PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
if(APPLE)
  set(origin @loader_path)
else()
  set(origin $ORIGIN)
  # RPATH, unlike RUNPATH, wins over another tensorlith in LD_LIBRARY_PATH.
  target_link_options(_native PRIVATE LINKER:--disable-new-dtags)
  target_link_options(tensorlith PRIVATE LINKER:--disable-new-dtags)
endif()
set_target_properties(_native PROPERTIES INSTALL_RPATH ${origin}/lib)
set_target_properties(tensorlith PROPERTIES INSTALL_RPATH ${origin}/../lib)

if(TENSORLITH_BUNDLED)
  set_source_files_properties(src/net/libraries.c src/ops/serve/libevent.c
                              PROPERTIES COMPILE_DEFINITIONS TL_BUNDLED="${TENSORLITH_BUNDLED}")
endif()
