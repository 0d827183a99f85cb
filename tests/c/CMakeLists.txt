# Builds one program from each FOLDER/NAME_test.c, and the example.

find_package(PkgConfig REQUIRED)
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

add_library(test_support STATIC support.c model.c spy.c)
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support PUBLIC tensorlith_static PkgConfig::cmocka m)

if(CMAKE_CROSSCOMPILING_EMULATOR)
  target_compile_definitions(test_support PRIVATE EMULATED)
endif()

file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.c)
if(NOT TENSORLITH_NETWORK)
  list(FILTER tests EXCLUDE REGEX "^net/")
endif()
if(TENSORLITH_PORTABLE)
  list(FILTER tests EXCLUDE REGEX "^platform/cgroup")
endif()
foreach(source ${tests})
  string(REGEX REPLACE "/(.*)_test\\.c$" "_\\1" name ${source})
  add_executable(${name}_test ${source})
  target_link_libraries(${name}_test PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name}_test)
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
  # Kernels allocate nothing, so the long sweep of allocations needs no second run.
  if(source MATCHES "^(kernel|array)/" AND NOT name STREQUAL "array_allocation")
    add_test(NAME ${name}_portable COMMAND ${name}_test)
    set_tests_properties(${name}_portable PROPERTIES TIMEOUT 300 ENVIRONMENT TENSORLITH_SIMD=0)
  endif()
endforeach()

# The same tests on the portable platform, whose objects stand in for the archive's.
if(NOT TENSORLITH_PORTABLE)
  file(GLOB portable_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/platform/portable/*.c)
  add_library(portable_platform OBJECT ${portable_sources})
  target_link_libraries(portable_platform PRIVATE test_support)
  foreach(test platform/file platform/lock platform/waiting runtime/future stores/file
          kv/conformance)
    string(REPLACE / _ name ${test}_posix)
    add_executable(${name}_test ${test}_test.c)
    target_link_libraries(${name}_test PRIVATE portable_platform test_support)
    add_test(NAME ${name} COMMAND ${name}_test)
    set_tests_properties(${name} PROPERTIES TIMEOUT 300)
  endforeach()
endif()

set(disturbed malloc calloc realloc tl_arena_array tl_arena_zeroed tl_arena_text
    tl_arena_copy open opendir readdir stat lstat fstat read pread preadv2 write pwrite mkdir link
    rename unlink rmdir fsync pthread_create tl_os_exchange)
list(TRANSFORM disturbed PREPEND LINKER:--wrap=)
foreach(test array_allocation_test formats_changing_test formats_hdf5_test formats_tiff_test
        formats_checkpoints_test
        ops_checkpoint_test ops_conventions_test ops_image_test ops_history_test
        ops_image_writer_test ops_loader_test ops_device_test ops_manager_test
        ops_operand_test ops_serve_test ops_sweep_test kv_pages_test)
  target_sources(${test} PRIVATE faults.c)
  target_link_options(${test} PRIVATE ${disturbed})
endforeach()

target_compile_definitions(formats_hdf5_test PRIVATE
                           SAMPLES="${PROJECT_SOURCE_DIR}/tests/fuzz/regressions/hdf5")

target_sources(stores_journal_crash_test PRIVATE stores/disk.c)
target_link_options(stores_journal_crash_test PRIVATE
                    LINKER:--wrap=open,--wrap=opendir,--wrap=stat,--wrap=lstat,--wrap=write,--wrap=pwrite
                    LINKER:--wrap=fsync,--wrap=mkdir,--wrap=rmdir,--wrap=link,--wrap=unlink,--wrap=rename
                    LINKER:--wrap=tl_lease_begin)

target_link_options(runtime_spread_test PRIVATE
                    LINKER:--wrap=tl_os_current_core,--wrap=tl_os_monotonic,--wrap=tl_os_move_to_core)

set(of_a_host tl_os_mount_of tl_os_lock tl_os_probe_lock tl_os_time tl_os_wait tl_lease_begin
    tl_file_sync_folder readdir)
list(TRANSFORM of_a_host PREPEND LINKER:--wrap=)
target_link_options(stores_shared_mount_test PRIVATE ${of_a_host})

set(limited tl_os_mount_of tl_os_lock tl_os_link tl_os_rename tl_os_remove tl_os_set_modified
    tl_os_stat tl_os_lstat tl_os_fstat tl_os_read tl_os_write_all tl_work_sleep tl_os_time)
list(TRANSFORM limited PREPEND LINKER:--wrap=)
target_link_options(stores_limited_mount_test PRIVATE ${limited})

set(named open opendir stat lstat access mkdir rmdir link unlink remove rename tl_os_volume_of
    tl_os_has_exact_names)
list(TRANSFORM named PREPEND LINKER:--wrap=)
target_link_options(stores_spelling_test PRIVATE ${named})

target_link_options(stores_slow_mount_test PRIVATE LINKER:--wrap=open,--wrap=tl_os_mount_of)
# With debug information, GNU ld 2.40 crashes unless the wrapped symbol itself is linked too.
target_link_options(group_container_test PRIVATE
                    LINKER:--wrap=tl_npy_format,--require-defined=tl_npy_format)

add_test(NAME kv_conformance_registered COMMAND kv_conformance_test table://root/)

add_executable(example_plugins ${PROJECT_SOURCE_DIR}/examples/plugins.c)
target_link_libraries(example_plugins PRIVATE tensorlith_static)
add_test(NAME example_plugins COMMAND example_plugins)

# The Python tests run these two against the shared library.
add_library(client_programs OBJECT ${PROJECT_SOURCE_DIR}/examples/list.c released/sevens.c)
target_link_libraries(client_programs PRIVATE tensorlith_static)

# A benchmark builds this one against the shared library.
add_library(bench_programs OBJECT ${PROJECT_SOURCE_DIR}/bench/read_blocks.c)
target_link_libraries(bench_programs PRIVATE tensorlith_static)

# The Python tests build this one as a library of its own.
add_library(stand_in_cuda OBJECT ${PROJECT_SOURCE_DIR}/tests/python/stand_in_cuda.c)
target_compile_options(stand_in_cuda PRIVATE -Wno-missing-prototypes -Wno-missing-declarations)

add_executable(example ${PROJECT_SOURCE_DIR}/examples/example.c)
target_link_libraries(example PRIVATE tensorlith_static)
set(example_folder ${CMAKE_CURRENT_BINARY_DIR}/example.zarr)
add_test(NAME example_clear COMMAND ${CMAKE_COMMAND} -E rm -rf ${example_folder})
add_test(NAME example COMMAND example ${example_folder})
set_tests_properties(example_clear PROPERTIES FIXTURES_SETUP fresh_folder)
set_tests_properties(example PROPERTIES FIXTURES_REQUIRED fresh_folder)


