cwlVersion: v1.2
class: CommandLineTool
requirements:
  DockerRequirement: {dockerPull: "localhost:5000/busybox"}
baseCommand: sort
inputs:
  text: {type: File, inputBinding: {position: 1}}
outputs:
  sorted: stdout
stdout: sorted.txt
