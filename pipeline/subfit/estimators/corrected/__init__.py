"""`corrected`: a subsample whose likelihood is corrected with the gradient of all the rows."""
