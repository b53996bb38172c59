"""One module for each way of writing arguments, its reader beside its writer."""
