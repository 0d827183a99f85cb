# The extension module, on the stable ABI of Python 3.11.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)

file(GLOB native_sources CONFIGURE_DEPENDS native/*.c)
add_library(_native MODULE ${native_sources})
set_target_properties(_native PROPERTIES PREFIX "" SUFFIX ".abi3.so")
target_compile_definitions(_native PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(_native PRIVATE ${library} Python::Module Python::NumPy)
if(APPLE)
  target_link_options(_native PRIVATE LINKER:-exported_symbol,_PyInit__native)
else()
  target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
endif()

if(SKBUILD)
  install(TARGETS _native DESTINATION .)
else()
  # A development build is imported straight from the checkout.
  set_target_properties(_native PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/tensorlith)
endif()
