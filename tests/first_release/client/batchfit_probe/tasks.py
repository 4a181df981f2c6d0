"""The values of `model.task`, each with the ends of its `AutoModel` classes' names, best first."""

# A class that serves two tasks is taken for the earlier.
HEADS = {
    "text2text-generation": ("ForSeq2SeqLM",),
    "automatic-speech-recognition": ("ForCTC", "ForSpeechSeq2Seq"),
    "fill-mask": ("ForMaskedLM",),
    "text-generation": ("ForCausalLM",),
    "text-classification": ("ForSequenceClassification",),
    "token-classification": ("ForTokenClassification",),
    "question-answering": ("ForQuestionAnswering",),
    "image-classification": ("ForImageClassification",),
    "object-detection": ("ForObjectDetection",),
    "image-segmentation": ("ForSemanticSegmentation",),
    "image-to-text": ("ForImageTextToText",),
    "audio-classification": ("ForAudioClassification",),
    # Of an encoder-decoder, embedding needs the encoder alone.
    "feature-extraction": ("ForTextEncoding", ""),
}
ALIASES = {
    "embedding": "feature-extraction",
    "sentence-similarity": "feature-extraction",
    "image-feature-extraction": "feature-extraction",
    "sentiment-analysis": "text-classification",
    "summarization": "text2text-generation",
    "translation": "text2text-generation",
}
