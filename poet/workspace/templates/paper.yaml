# What `poet init --preset paper` changes. The paper states the text settings and reads every frame; it is silent on the rest.
text: {min_count: 30, max_words: 30, max_aspects: 12, keep_stop_words: false}
vision: {distinct_frames: null}
model: {width: 512}
train: {batch_size: 64, lr: 0.001}
search: {avoid_repeats: true}
