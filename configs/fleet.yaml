# Three UAVs that share one band, over five crowds under the rain of storm_front.
include: storm_front
episodes: 10  # each brings three flights
scenario:
  fleet:
    count: 3
  users:
    count: 30
    placement: clustered
    clusters: 5
    cluster_spread_m: 1000
  reward:
    objective: proportional_fair
