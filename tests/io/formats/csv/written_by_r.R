# Run in this folder, to write the files that test_writers.py reads.
set.seed(1)
d <- data.frame(
  y = rep(c(0L, 1L, 1L), 4),
  x = c(round(rnorm(10), 3), NA, 1e5),
  g = c("a, b", "say \"hi\"", NA, "NA", "café", "#1", "it's", "'twas", "a;b", "b", "b", "b"),
  b = c(TRUE, FALSE, NA),
  on = as.Date("2020-01-01") + 0:11
)
write.csv(d, "r/write.csv")
write.csv(d, "r/no_names.csv", row.names = FALSE, na = "")
write.csv2(d, "r/write2.csv")
write.table(d, "r/table.txt")
write.table(d, "r/table.tsv", sep = "\t")
write.table(d, "r/table.csv", sep = ",")
