/* Formats of single files, and containers, in the order of detection. A row names a tl_format.
 * builtin.c includes this twice: to declare them, and to list them. */
#ifdef TL_WITH_NPY
FORMAT(tl_npy_format)
#endif
#ifdef TL_WITH_SAFETENSORS
FORMAT(tl_safetensors_format)
#endif
#ifdef TL_WITH_NETCDF3
FORMAT(tl_netcdf3_format)
#endif
#ifdef TL_WITH_IMAGES
FORMAT(tl_bmp_format)
FORMAT(tl_jpeg_format)
FORMAT(tl_png_format)
FORMAT(tl_webp_format)
#endif
#ifdef TL_WITH_TIFF
FORMAT(tl_tiff_format)
FORMAT(tl_ome_tiff_format)
FORMAT(tl_imagej_format)
FORMAT(tl_stk_format)
#endif
#ifdef TL_WITH_HDF5
FORMAT(tl_hdf5_format)
FORMAT(tl_imaris_format)
FORMAT(tl_bdv_format)
#endif
#ifdef TL_WITH_GGUF
FORMAT(tl_gguf_format)
#endif
#ifdef TL_WITH_NPZ
FORMAT(tl_npz_format)
#endif
#ifdef TL_WITH_TORCH
FORMAT(tl_torch_format)
#endif
#ifdef TL_WITH_DCP
FORMAT(tl_dcp_format)
#endif
#ifdef TL_WITH_ORBAX
FORMAT(tl_orbax_format)
#endif
