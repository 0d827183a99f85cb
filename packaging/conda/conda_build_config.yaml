python:
  - "3.13"
numpy:
  - "2"
c_stdlib:
  - sysroot
c_stdlib_version:
  - "2.28"
