# @package _global_
dataset:
  _target_: pragdiv.data.tangrams.TangramsDataModule
  name: tangrams
  root: ${data_root}
  download: ${download}
  min_count: 2
  train: null # a corpus of Refbank. null is boyce2024_interaction, or Hawkins's cued one if that is the test
  test: hawkins2020_characterizing_cued
  unseen: false # true takes the test split's shapes out of train and val
  images: null # ROOT/refbank/image_data/images
  archive:
    url: https://raw.githubusercontent.com/refbank/refbank-import/b55cb0da954f77e5314d12e6137671ef170cdae6
    files: # as they are at that commit; set to null for another
      harmonized_data/boyce2024_interaction/trials.csv:
        {sha256: f3068e151324d5118440343fa511e0552fd19cc3771b5aa10543ec84fad5499c, size: 1601929}
      harmonized_data/boyce2024_interaction/messages.csv:
        {sha256: 064a81aeaaece02fc0b92cb3eafa21f5844039be2044f7a912d49d27b2a47be1, size: 4177635}
      harmonized_data/boyce2024_interaction/choices.csv:
        {sha256: b8a56c3e93453c64a8350d6ba7357dc64fe0f74612f75e9e8d165c2a848f1639, size: 1197953}
      harmonized_data/eliav2023_semantic/trials.csv:
        {sha256: bee01b39a4f2ce8e8afe5aebd5796686de814843d2b2b08fa9120474aa485026, size: 1180321}
      harmonized_data/eliav2023_semantic/messages.csv:
        {sha256: 2d6a5843bcfdff94d842984ba2c12be4c744d18c998d1f6a60df290f0580aed6, size: 523822}
      harmonized_data/eliav2023_semantic/choices.csv:
        {sha256: b98ce9f575a44c3210b51ac75160906cc57f56f9f906f90b68d3aa1eac447a60, size: 176384}
      harmonized_data/hawkins2020_characterizing_cued/trials.csv:
        {sha256: 862062070d293fe8001280fa4a12e828809552dae4a3bab51d3f9626b38182c9, size: 455417}
      harmonized_data/hawkins2020_characterizing_cued/messages.csv:
        {sha256: a125c53d293c18865327644f99e53bbee82ea5dc44d980b30752daaebed3a2b0, size: 657156}
      harmonized_data/hawkins2020_characterizing_cued/choices.csv:
        {sha256: e680e2f5d2ba50a0b9226d13cd366b39b096b86a8f9684d71bd8c92a7f829727, size: 94987}
      harmonized_data/hawkins2023_frompartners/trials.csv:
        {sha256: ad239769c57de5cb351575445c6e2065b29e5bbfe53cd10360d2169799ecdd66, size: 99529}
      harmonized_data/hawkins2023_frompartners/messages.csv:
        {sha256: f7cba69f7059c8174a0e47c35f2688002a068077cf21d540e3f5f0cf1a476d4f, size: 139474}
      harmonized_data/hawkins2023_frompartners/choices.csv:
        {sha256: 7415809cca02743911d59d25364ffd0faa9755edacfb1c81176cddd36b91e5fd, size: 28520}
      image_data/image_metadata.csv:
        {sha256: c84dcec8beae7c80ef65ef4927f5d60149d5eb1fbdeab38a3e736a0a62dce629, size: 287889}
  image_url: ${.archive.url}/image_data

models:
  bag:
    recipe: {lr: 1e-3}
  l0:
    hidden: 64
    recipe: {epochs: 5, batch_size: 128, decay_after: 2, half_life: 0.6}
