"""Python values in the forms that the C library takes: JSON text and flags."""
