_target_: shapes.TwoLayers
width: 16
