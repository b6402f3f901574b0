# Pictures without captions. images= chooses this data set.
_target_: pragdiv.data.folder.FolderDataModule
name: pictures
images: ${oc.select:images,null}
