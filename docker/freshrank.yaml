# The simulated shop of compose.yaml.
kafka: {bootstrap_servers: "kafka:19092"}
impressions: {topic: shop-impressions, time: ts}
clicks: {topic: shop-clicks, time: ts}
join: {key: impression_id, window: 30s}
user: user_id
item: item_id
features:
  device: categorical
  price: numeric
  tags: multi
  users:segment: categorical
  items:category: categorical
feast: {repo: /data/feature_repo}
publish: {topic: shop-versions, every: 15s}
rejects: {topic: shop-rejects}
snapshot: {every: 1m}
state: /data/state
serve: {host: 0.0.0.0, port: 8080, token: "${FRESHRANK_TOKEN}"}
monitor: {host: 0.0.0.0, port: 8081, token: "${FRESHRANK_TOKEN}"}
