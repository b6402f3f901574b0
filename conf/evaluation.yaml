checkpoint: null
predictions: null
speaker: null
listener_checkpoint: null
sentinel_reset: ${as_authors}

images: null
split: test
distractors: null
distractor_source: null
distractor_encoder: null
distractor_pool: null
keep_single: false
by: null
tokeniser: nltk

export: null
export_task: choice

pretrained:
  prompt: null
  reg_prompt: null
  region: null
  processor: null
  trust_remote_code: false
