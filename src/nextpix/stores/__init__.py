"""What zarr, HDF5, xarray and the converter share: chunk shapes, the record of loss, data conventions."""
