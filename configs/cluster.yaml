# The job of flights.yaml on a Dask cluster: only `compute` is new. To try it on one machine, start
#   dask scheduler --host 127.0.0.1 --dashboard-address 127.0.0.1:8787
#   dask worker tcp://127.0.0.1:8786 --host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0
# Across machines, data.path must name the same data on all of them, as s3://bucket/flights/ would.
data:
  path: ../data/flights.parquet
model:
  family: cumulative
  formula: delay ~ hour + np.log(distance) + origin
  levels: [early, on_time, late, very_late, severe]
  shared: [hour, np.log(distance)]
compute:
  scheduler: tcp://127.0.0.1:8786
output: ../results/cluster.json
