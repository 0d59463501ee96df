kafka: {bootstrap_servers: localhost:9092}
impressions: {topic: impressions, time: time_ms}
clicks: {topic: clicks, time: clicked_ms}
join: {key: [user_id, video_id, time_ms], window: 20m}
user: user_id
item: video_id
features:
  user_id: categorical
  video_id: categorical
  tab: categorical
  duration_ms: numeric
  users:user_active_degree: categorical
  users:follow_user_num_range: categorical
  users:fans_user_num_range: categorical
  users:register_days_range: categorical
  videos:author_id: categorical
  videos:video_type: categorical
  videos:upload_type: categorical
  videos:tag: multi
feast: {repo: feature_repo}
model: {name: deepfm}
publish: {topic: model-versions, every: 10m}
state: state
