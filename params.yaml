# Settings of the pipeline; docs/settings.md explains each.

matrix:  # one cell is trained for each combination
  datasets: [sample]  # the first is the default of `poet caption`
  models: [poet-plus, poet, nearest]  # any of those under `models`
  seeds: [0]

datasets:  # each lies in data/raw/NAME
  sample:
    catalog: catalog.csv
    language: zh  # zh, en or auto

rendered:  # data sets that are drawn from a seed
  sample: {videos: 600, seed: 0}

filter:  # a row stays if it is above both
  enabled: true
  min_pv: 100000
  min_ctr: 0.05

split:  # shares for rows that name no split
  val: 0.1
  test: 0.25
  group_descriptions: true  # rows with the same description share a split

text:
  min_count: auto
  max_words: auto
  max_aspects: 32
  keep_stop_words: true

vision:
  backbone: facebook/dinov2-small  # a hub name or a folder
  revision: main
  frames: 6
  distinct_frames: null  # the most to keep of each video's frames, chosen by content; null keeps all
  size: 112  # frames are scaled to an area of about size x size

parts:
  method: discovered  # or landmarks, or none
  count: 8
  temperature: 0.1

features:
  max_failed: 0.05  # the stage fails if a larger share of the media cannot be read

model:  # shared by all models
  width: 128
  dropout: 0.1

models:  # each model's own settings; no entry inherits another's
  poet-plus: {}
  poet: {layers: 2, gamma: 0.5}
  poet-writer: {pretrained: auto}  # or a language model's hub name or folder
  vlm: {pretrained: HuggingFaceTB/SmolVLM2-256M-Video-Instruct}
  adapted: {}
  poet-pointer: {layers: 2, gamma: 0.5}
  poet-pointer-no-kl: {layers: 2}
  poet-no-kl: {layers: 2}
  poet-gcn: {layers: 2, gamma: 0.5}
  aa-mplstm: {}
  aa-seq2seq: {}
  aa-salstm: {}
  aa-hrne: {chunk: auto}
  aa-recnet: {reconstruction: 0.2}
  unified-transformer: {layers: 2, heads: 8}
  pointernet: {}
  hrl: {goal_size: 16}
  hrl-xe: {goal_size: 16}
  hrl-flat: {}
  nearest: {}
  poet-rl: {base: poet, self_critical: true}  # CIDEr fine-tuning, which any trained model can take
  poet-1-layer: {base: poet, layers: 1}  # a variant; `base` also takes my_model.py:Class
  poet-3-layers: {base: poet, layers: 3}

train:
  epochs: 30
  patience: 8
  batch_size: 16  # over all workers
  lr: 0.003
  weight_decay: 0.05
  label_smoothing: 0.1
  feature_dropout: 0.2
  precision: auto  # bf16 where the hardware has it, or else float16 on a GPU
  rl_epochs: 10  # for hrl, hrl-flat and self_critical
  rl_lr: 0.0006
  workers: 2  # more than one trains through Ray Train

search:
  beams: 5
  length_penalty: 1.0

guard:  # for every caption
  banned: []
  allowed: []  # although the list for China's Advertising Law has them

cluster:
  gpu_per_cell: 0.25  # so four one-worker cells share a GPU
