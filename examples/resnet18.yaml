name: ResNet-18 on 32-pixel images
model:
  source: torchvision:resnet18
  args: {num_classes: 10}
dataset:
  inputs: [{shape: [3, 32, 32]}]
limits:
  time: 1m
