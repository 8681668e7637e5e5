defaults: [resnet18, _self_]
depth: 50
