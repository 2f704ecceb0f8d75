package trt

import (
	"slices"
	"strings"
)

// isStockPlugin reports whether NVIDIA's plugin library has had a plugin of this name on some line.
func isStockPlugin(name string) bool { return slices.Contains(strings.Fields(stockPlugins), name) }

// stockPlugins is what [Library.Plugins] lists on 8.6.0, 10.15.1 and 11.2.1, less the core library's own. It only words an error.
const stockPlugins = `
BatchTilePlugin_TRT BatchedNMSDynamic_TRT BatchedNMS_TRT Clip_TRT CoordConvAC CropAndResize CropAndResizeDynamic
CustomEmbLayerNormPluginDynamic CustomFCPluginDynamic CustomGeluPluginDynamic CustomQKVToContextPluginDynamic
CustomSkipLayerNormPluginDynamic DecodeBbox3DPlugin DetectionLayer_TRT DisentangledAttention_TRT
EfficientNMS_Explicit_TF_TRT EfficientNMS_Implicit_TF_TRT EfficientNMS_ONNX_TRT EfficientNMS_TRT FFTPlugin
FlattenConcat_TRT GenerateDetection_TRT GridAnchorRect_TRT GridAnchor_TRT GroupNorm GroupNormalizationPlugin
InstanceNormalization_TRT LReLU_TRT LayerNorm ModulatedDeformConv2d MultilevelCropAndResize_TRT
MultilevelProposeROI_TRT MultiscaleDeformableAttnPlugin_TRT NMSDynamic_TRT NMS_TRT Normalize_TRT PillarScatterPlugin
PriorBox_TRT Proposal ProposalDynamic ProposalLayer_TRT PyramidROIAlign_TRT ROIAlign_TRT RPROI_TRT Region_TRT Reorg_TRT
ResizeNearest_TRT ScatterElements ScatterND SeqLen2Spatial SpecialSlice_TRT Split SplitGeLU TopkLastDim
VoxelGeneratorPlugin fMHA_V2 fMHCA
`
