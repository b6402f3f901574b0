_target_: pragdiv.data.custom.CustomDataModule
name: custom
file: null # a table, a JSON file or a folder, in one of the shapes of docs/data.md
images: null # the folder that image names start from; by default, the file's own
columns: {id: null, image: null, input: null, text: null, choice: null, participant: null, dialogue: null, turn: null, partner: null, repetition: null, split: null, category: null, distractors: null, box: null, corners: null}
where: null # the rows to read, such as language:de
box_unit: null # pixels, fraction, percent or thousandths; null is pixels, unless the boxes look relative
keep_dialogues: true # an automatic split never divides a dialogue
min_count: 1
count_restval: ${count_restval}
