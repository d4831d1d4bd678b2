repo:
  namespace: brolga
  api: v2.0
