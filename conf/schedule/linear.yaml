defaults: [cosine, _self_]
decay: linear
warmup: 0.0
