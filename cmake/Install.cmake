# Installs the libraries, headers and command, with a pkg-config file and a CMake package.

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tensorlith)

install(TARGETS tensorlith)
install(TARGETS tensorlith_shared EXPORT tensorlith)
if(NOT SKBUILD)
  install(TARGETS tensorlith_static EXPORT tensorlith)
endif()
install(DIRECTORY include/tensorlith TYPE INCLUDE)
install(EXPORT tensorlith NAMESPACE tensorlith:: FILE tensorlithConfig.cmake
        DESTINATION ${package_dir})
write_basic_package_version_file(tensorlithConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tensorlithConfigVersion.cmake DESTINATION ${package_dir})

# Paths count from the file itself, so that `cmake --install --prefix` works.
file(RELATIVE_PATH includes_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tensorlith.pc.in tensorlith.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tensorlith.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
