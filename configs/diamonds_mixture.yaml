# A diamond's price against its weight, as a mixture of regression lines. BIC chooses how many.
data:
  path: ../data/diamonds.parquet
model:
  family: mixture
  formula: log_price ~ np.log(carat)
  components: [1, 2, 3]
output: ../results/diamonds_mixture.json
