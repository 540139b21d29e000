# The two-step estimator of Ye, Yu and Ai, in their sign convention: a uniform pilot, then a Poisson
# subsample with the probabilities that minimize the summed variance of the estimates.
data:
  path: ../data/flights.parquet
model:
  family: continuation
  formula: delay ~ hour + np.log(distance) + origin
  levels: [early, on_time, late, very_late, severe]
  direction: lower
estimator:
  method: two_step
  criterion: mv
  pilot_size: 2000
  sample_size: 10000
  save_sample: ../results/flights_sample.parquet
output: ../results/flights_two_step.json
