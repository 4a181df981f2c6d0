services:
  batchfit:
    command: [--allow-code, /code]
    volumes: ["${CODE:?set it to the absolute path of your models and data}:/code:ro"]
