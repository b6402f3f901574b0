# Opens the checkpoints whose `model` is this file's name. conf/models has the file that trains them.
_target_: pragdiv.speakers.adaptive.AdaptiveSpeaker.load
sentinel_reset: ${sentinel_reset}
