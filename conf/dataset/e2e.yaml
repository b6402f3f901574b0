_target_: pragdiv.data.e2e.E2EDataModule
name: e2e
root: ${data_root}
download: ${download}
min_count: 10
train: null # ROOT/e2e/trainset.csv
val: null # ROOT/e2e/devset.csv
test: null # ROOT/e2e/testset_w_refs.csv
archive:
  url: https://raw.githubusercontent.com/tuetschek/e2e-dataset/ab0d967dd5729ce455ef14ba9ffafc456a335264
  sha256: null # of a mirror's zip file
  zipped: false
  files:
    trainset.csv: {sha256: f27d48df45815288ab15619d47a79028c300fbb7f42e373668aba0b98c1d57c6, size: 9340189}
    devset.csv: {sha256: fc26b78cdb849c80545f513b223d1e051138b43882eeb79e3eb153e689c864f9, size: 1161305}
    testset_w_refs.csv: {sha256: edc8db685e39bb9824d5bd70c18b1c9b0412d14b527aa960e2d1c8251ee15ccd, size: 1310822}
