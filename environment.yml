# What tensorlith needs. This is a conda environment, and the comments make it the one list that
# CMake, scripts/packages.sh and the conda recipe read too. A dash is an empty cell.
#
# "For" is `tools`, `core`, an optional part from cmake/Parts.cmake, or `test`.
# A library in brackets is loaded on first use rather than linked.
name: tensorlith
channels:
  - conda-forge
  - nodefaults
dependencies:
  # conda-forge       For      Library    Header           Debian, Ubuntu        Fedora, RHEL         Arch
  - python=3.13     # tools    -          -                -                     python3-devel        python
  - pip             # tools    -          -                -                     -                    -
  - c-compiler      # tools    -          -                build-essential       gcc                  gcc
  - cmake           # tools    -          -                cmake                 cmake                cmake
  - ninja           # tools    -          -                ninja-build           ninja-build          ninja
  - pkg-config      # tools    -          -                pkg-config            pkgconf              pkgconf
  - ca-certificates # tools    -          -                ca-certificates       ca-certificates      ca-certificates
  - blosc           # core     blosc      blosc.h          libblosc-dev          blosc-devel          blosc
  - bzip2           # core     bz2        bzlib.h          libbz2-dev            bzip2-devel          bzip2
  - libdeflate      # core     deflate    libdeflate.h     libdeflate-dev        libdeflate-devel     libdeflate
  - isa-l           # core     isal       isa-l/crc.h      libisal-dev           isa-l-devel          isa-l
  - lz4-c           # core     lz4        lz4.h            liblz4-dev            lz4-devel            lz4
  - liblzma-devel   # core     lzma       lzma.h           liblzma-dev           xz-devel             xz
  - zstd            # core     zstd       zstd.h           libzstd-dev           libzstd-devel        zstd
  - libjpeg-turbo   # IMAGES   jpeg       jpeglib.h        libjpeg-dev           libjpeg-turbo-devel  libjpeg-turbo
  - libpng          # IMAGES   png        png.h            libpng-dev            libpng-devel         libpng
  - libwebp-base    # IMAGES   webp       webp/decode.h    libwebp-dev           libwebp-devel        libwebp
  - libtiff         # TIFF     tiff       tiffio.h         libtiff-dev           libtiff-devel        libtiff
  - libaec          # SZIP     aec        libaec.h         libaec-dev            libaec-devel         libaec
  - zfp             # ZFP      zfp        zfp.h            libzfp-dev            zfp-devel            zfp
  - brotli          # NETWORK  brotlidec  brotli/decode.h  libbrotli-dev         brotli-devel         brotli
  - expat           # XML      expat      expat.h          libexpat1-dev         expat-devel          expat
  - openssl         # NETWORK  (crypto)   openssl/evp.h    libssl-dev            openssl-devel        openssl
  - libcurl         # NETWORK  (curl)     curl/curl.h      libcurl4-openssl-dev  libcurl-devel        curl
  - libevent        # SERVER   (event)    event2/http.h    libevent-dev          libevent-devel       libevent
  - cxx-compiler    # test     -          -                -                     gcc-c++              -
  - binutils        # test     -          -                -                     -                    -
  - cmocka          # test     -          cmocka.h         libcmocka-dev         libcmocka-devel      cmocka
  - nginx           # test     -          -                -                     nginx                nginx
