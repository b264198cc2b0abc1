# Labels a folder of pictures: corert run jobs/images.yaml
# The first run exports the model, which needs corert[export].
input: ../datasets/images
output: ../out/images
model: hf://microsoft/resnet-50
task: classify
top_k: 3
