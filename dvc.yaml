# The pipeline. Its settings are in params.yaml; docs/pipeline.md describes each stage.
stages:
  fingerprint:
    desc: Check params.yaml, and hash the installed code that each stage and model runs
    cmd: python -m poet.stages fingerprint
    always_changed: true
    outs:
      - .poet/fingerprints

  render:
    foreach: ${rendered}
    do:
      desc: Draw a synthetic shop from a seed
      cmd: python -m poet.stages render ${key}
      deps: [.poet/fingerprints/render]
      params: ["rendered.${key}"]
      outs: ["data/raw/${key}"]

  curate:
    foreach: ${matrix.datasets}
    do:
      desc: Read the catalogue, filter by traffic, and split
      cmd: python -m poet.stages curate ${item}
      deps:
        - .poet/fingerprints/curate
        - data/raw/${item}
      params: ["datasets.${item}", filter, split]
      outs: ["data/curated/${item}"]

  text:
    foreach: ${matrix.datasets}
    do:
      desc: Build the vocabularies from the training split
      cmd: python -m poet.stages text ${item}
      deps:
        - .poet/fingerprints/text
        - data/curated/${item}/items.jsonl
        - data/curated/${item}/about.json
      params: [text]
      outs: ["data/text/${item}"]

  part_media:
    foreach: ${matrix.datasets}
    do:
      desc: List the media that parts are learned from; once, until `poet refit-parts`
      cmd: python -m poet.stages part_media ${item}
      deps: ["data/curated/${item}/items.jsonl"]
      outs:
        - data/part_media/${item}.json: {cache: false, persist: true}

  parts:
    foreach: ${matrix.datasets}
    do:
      desc: Learn the product parts and fix the feature extractor
      cmd: python -m poet.stages parts ${item}
      deps:
        - .poet/fingerprints/parts
        - data/part_media/${item}.json
      params: [vision, parts]
      outs: ["data/extractors/${item}"]

  features:
    foreach: ${matrix.datasets}
    do:
      desc: Extract frame and part vectors on Ray workers
      cmd: python -m poet.stages features ${item}
      deps:
        - .poet/fingerprints/features
        - data/raw/${item}
        - data/curated/${item}/items.jsonl
        - data/extractors/${item}
      params: [features]
      outs: ["data/features/${item}"]

  details:
    foreach: ${matrix.datasets}
    do:
      desc: Learn the catalogue's details, and train the detector that sees them
      cmd: python -m poet.stages details ${item}
      deps:
        - .poet/fingerprints/details
        - data/curated/${item}/items.jsonl
        - data/curated/${item}/about.json
        - data/extractors/${item}
        - data/features/${item}
      outs: ["data/details/${item}"]

  train:
    matrix: &cells
      dataset: ${matrix.datasets}
      model: ${matrix.models}
      seed: ${matrix.seeds}
    desc: Train one model
    cmd: python -m poet.stages train ${item.dataset} ${item.model} ${item.seed}
    deps:
      - .poet/fingerprints/train/${item.model}
      - data/curated/${item.dataset}/items.jsonl
      - data/curated/${item.dataset}/about.json
      - data/text/${item.dataset}/codec.json
      - data/extractors/${item.dataset}
      - data/features/${item.dataset}
      - data/details/${item.dataset}
    params: [model, "models.${item.model}", train]
    outs: ["models/${item.dataset}/${item.model}/${item.seed}"]

  evaluate:
    matrix: *cells
    desc: Caption and score the validation and test rows
    cmd: python -m poet.stages evaluate ${item.dataset} ${item.model} ${item.seed}
    deps:
      - .poet/fingerprints/evaluate
      - data/curated/${item.dataset}/items.jsonl
      - data/text/${item.dataset}/codec.json
      - data/text/${item.dataset}/lexicon.json
      - data/features/${item.dataset}
      - models/${item.dataset}/${item.model}/${item.seed}
    params: [search]
    outs: ["reports/cells/${item.dataset}/${item.model}/${item.seed}/test"]
    metrics:
      - reports/cells/${item.dataset}/${item.model}/${item.seed}/metrics.json: {cache: false}

  curves:
    desc: Write each cell's training curves, for `dvc plots`
    cmd: python -m poet.stages curves
    deps:
      - .poet/fingerprints/curves
      - models
    params: [matrix]
    plots:
      - reports/curves: {x: epoch}

  report:
    desc: Compare the cells, with intervals, and write the report
    cmd: python -m poet.stages report
    deps:
      - .poet/fingerprints/report
      - data/curated
      - data/text
      - models
      - reports/cells
    params: [matrix]
    outs:
      - reports/results.json: {cache: false}
      - reports/comparison.json: {cache: false}
      - reports/report.html

  publish:
    desc: Bring MLflow up to date, and move each data set's champion
    cmd: python -m poet.stages publish
    always_changed: true
    deps: [reports/results.json, reports/report.html]
