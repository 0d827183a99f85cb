# The optional formats, stores and jobs. Each has an option TENSORLITH_NAME, which is on by default and
# defines TL_WITH_NAME for the registry. Turned off, it leaves out its folders of src/.

set(left_out "")

macro(part name folders description)
  option(TENSORLITH_${name} "${description}" ON)
  foreach(needed ${ARGN})
    if(NOT TENSORLITH_${needed})
      set(TENSORLITH_${name} OFF)
    endif()
  endforeach()
  if(TENSORLITH_${name})
    add_compile_definitions(TL_WITH_${name})
  else()
    list(APPEND left_out "${folders}")
  endif()
endmacro()

part(HDF5 formats/hdf5 "Read HDF5 and netCDF-4")
part(IMAGES "formats/image;compress/images" "Read and write PNG, JPEG, WebP and BMP")
part(N5 formats/n5 "Read and write N5")
part(NETCDF3 formats/netcdf3 "Read netCDF-3")
part(NPY formats/npy "Read and write NumPy's .npy files")
part(PRECOMPUTED formats/precomputed "Read and write Neuroglancer's precomputed volumes")
part(SAFETENSORS formats/safetensors "Read and write safetensors")
part(TIFF formats/tiff "Read TIFF" IMAGES)

part(SZIP compress/szip "Read szip, through libaec")
part(ZFP compress/zfp "Read and write zfp")

part(ICECHUNK stores/icechunk "Read and write Icechunk repositories")
part(KERCHUNK stores/kerchunk "Follow Kerchunk's references")
part(KVSTACK stores/kvstack "Join stores by ranges of keys")
part(NETWORK "stores/remote;net;compress/brotli" "Reach HTTP servers, S3, Google Cloud Storage, Azure and the Hub")
part(OCDBT stores/ocdbt "Keep keys in OCDBT databases")
part(ZIP "stores/zip;formats/zipped" "Read and write zip archives")

part(GGUF formats/gguf "Read GGUF")
part(NPZ formats/npz "Read NumPy's .npz files" NPY ZIP)
part(ORBAX formats/orbax "Read Orbax's checkpoints" OCDBT)
part(TORCH formats/torch "Read PyTorch's .pt files" ZIP)
part(DCP formats/dcp "Read PyTorch's distributed checkpoints" TORCH)

part(SERVER ops/serve "Serve arrays to viewers over HTTP")

# XML has no option of its own: it comes with the parts that need it.
if(TENSORLITH_HDF5 OR TENSORLITH_NETWORK OR TENSORLITH_TIFF)
  set(TENSORLITH_XML ON)
  add_compile_definitions(TL_WITH_XML)
else()
  list(APPEND left_out xml)
endif()
