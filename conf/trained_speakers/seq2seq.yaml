_target_: pragdiv.speakers.seq2seq.Seq2SeqSpeaker.load
