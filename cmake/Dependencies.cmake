# Finds the system libraries. Sets dependency_includes, dependency_libraries and dependency_flags.

set(dependency_includes "")
set(dependency_libraries "")
set(dependency_flags "")
set(missing "")

macro(need library header package)
  find_path(${library}_INCLUDE_DIR ${header})
  find_library(${library}_LIBRARY ${library})
  if(${library}_INCLUDE_DIR AND ${library}_LIBRARY)
    list(APPEND dependency_includes ${${library}_INCLUDE_DIR})
    list(APPEND dependency_libraries ${${library}_LIBRARY})
    string(APPEND dependency_flags "-l${library} ")
  else()
    string(APPEND missing " ${package}")
  endif()
endmacro()

need(blosc blosc.h libblosc-dev)
need(bz2 bzlib.h libbz2-dev)
need(deflate libdeflate.h libdeflate-dev)
need(isal isa-l/crc.h libisal-dev)
need(lz4 lz4.h liblz4-dev)
need(lzma lzma.h liblzma-dev)
need(zstd zstd.h libzstd-dev)
if(TENSORLITH_IMAGES)
  need(jpeg jpeglib.h libjpeg-dev)
  need(png png.h libpng-dev)
  need(tiff tiffio.h libtiff-dev)
  need(webp webp/decode.h libwebp-dev)
  add_compile_definitions(TL_WITH_IMAGES)
endif()

if(missing)
  message(FATAL_ERROR "Libraries are missing. On Debian or Ubuntu run:\n"
                      "  sudo apt-get install${missing}\n"
                      "Elsewhere, scripts/setup.sh names the packages.")
endif()

list(APPEND dependency_libraries m -pthread)
string(APPEND dependency_flags "-lm -pthread")
