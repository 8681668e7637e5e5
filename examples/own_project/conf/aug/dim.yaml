defaults: [flip, _self_]
dim: {_target_: shapes.Dim, darkest: 0.8}
