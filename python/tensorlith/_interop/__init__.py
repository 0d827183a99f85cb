"""What other libraries need: their tensors, labelled arrays and notebooks."""
