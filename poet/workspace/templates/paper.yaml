# What `poet init --preset paper` changes. The paper states the text settings; it is silent on the rest.
text: {min_count: 30, max_words: 30, max_aspects: 12, keep_stop_words: false}
model: {width: 512}
train: {batch_size: 64, lr: 0.001}
