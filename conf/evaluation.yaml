checkpoint: null # a run's folder or its .ckpt file; null is the newest under output_root
predictions: null # a file of anyone's output
speaker: null # a file of conf/speakers, or a pretrained model's name or folder
listener_checkpoint: null
sentinel_reset: ${as_authors}

split: test
distractors: null # 2 for captions, all for referring expressions
distractor_source: null # jaccard or random for captions; referred, annotated or category for REG; given
keep_single: false
tokeniser: nltk # or ptb, which needs Java

export: null # a folder for the items, shuffled and blind
export_task: choice # or box

pretrained: # null leaves an option to the preset or the model
  prompt: null
  reg_prompt: null
  region: null
  processor: null
  trust_remote_code: false
