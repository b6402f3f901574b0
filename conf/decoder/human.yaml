_target_: pragdiv.decoding.human.Human
seed: ${seed}
