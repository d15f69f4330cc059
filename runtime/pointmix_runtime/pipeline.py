"""The stages of a batch: analyze, plan, gather, transform. The server and `Mixer` both run this."""

import numpy as np

from pointmix_proto import __version__, limits
from pointmix_proto.batch import (
    AnalyzeResponse,
    Clouds,
    Description,
    MixRequest,
    MixResponse,
    MixSettings,
)
from pointmix_proto.labels import IGNORED_CLASS, get_classes
from pointmix_proto.recipe import split_recipe
from pointmix_proto.wire.step_codec import STEP_CLASSES

from .analysis.analyzer import Analyzer
from .analysis.cache import AnalysisCache
from .analysis.inference import find_nearest_sampled
from .bundle import Bundle
from .engines.base import DEFAULT_OPTIONS, EngineOptions
from .mixing.batch_context import BatchContext
from .mixing.result_builder import ResultBuilder
from .mixing.step_runner import StepRunner
from .padding import remove_padding
from .request_context import RequestContext
from .request_cost import check_analyze_cost, check_mix_cost


class Pipeline:
    """Runs requests with one bundle. It is thread-safe and holds no state that affects a result."""

    def __init__(
        self,
        bundle: Bundle,
        *,
        cache: AnalysisCache | None = None,
        thread_count: int | None = None,
        engine: str = "auto",
        device: str = "auto",
        engine_options: EngineOptions = DEFAULT_OPTIONS,
    ) -> None:
        self.bundle = bundle
        self.cache = cache or AnalysisCache(limits.DEFAULT_CACHE_MB << 20)
        self.analyzer = Analyzer(bundle, self.cache, thread_count, engine, device, engine_options)

    def mix(
        self, request: MixRequest, request_context: RequestContext | None = None
    ) -> MixResponse:
        """Apply the request's recipe, and return one row for each cloud that is not a donor."""
        request_context = request_context or RequestContext()
        fixed_row_size = self.get_fixed_row_size(request.settings)
        check_mix_cost(request, self.bundle.manifest, fixed_row_size)
        unpadded = remove_padding(request.clouds)
        if unpadded is None:
            return self._run_recipe(request, fixed_row_size, request_context)
        response = self._run_recipe(unpadded.unpad(request), fixed_row_size, request_context)
        response = unpadded.restore_indices(response)
        keeps_sizes = fixed_row_size is None and not request.settings.varies_row_sizes
        return unpadded.restore_padding(request, response) if keeps_sizes else response

    def _run_recipe(
        self, request: MixRequest, fixed_row_size: int | None, request_context: RequestContext
    ) -> MixResponse:
        clouds, settings = request.clouds, request.settings
        runner = StepRunner(request, request_context)
        if request.labels is None:
            classes = np.zeros(len(clouds), np.int64)
        else:
            classes = get_classes(request.labels, settings.ignore_label)
        row_sizes = clouds.sizes[: len(clouds) - request.donor_count]
        has_fixed_row_size = fixed_row_size is not None
        if has_fixed_row_size:
            row_sizes = np.full_like(row_sizes, fixed_row_size)
        steps_before, mixing_step, steps_after = split_recipe(settings.recipe)

        sources = runner.transform_sources(steps_before) if steps_before else None
        plans = []
        if mixing_step:
            context = BatchContext(
                self.analyzer,
                self.bundle.manifest,
                request_context,
                clouds,
                classes,
                row_sizes,
                settings.layout.up_axis,
                sources,
                has_fixed_row_size,
                request.point_labels,
                settings.ignore_label,
            )
            labeled_rows = (classes[: len(row_sizes)] != IGNORED_CLASS).nonzero()[0]
            plans = list(runner.plan_rows(mixing_step, context, labeled_rows))
        request_context.check_cancelled()
        builder = ResultBuilder(request, sources, classes, plans, row_sizes, has_fixed_row_size)
        response = builder.build_response(request_context.usage, runner.rng)
        if steps_after:
            runner.transform_response(steps_after, response, builder.row_offsets)
        return response

    def get_fixed_row_size(self, settings: MixSettings) -> int | None:
        """Return the point count of every result row, or None if the settings fix none."""
        if settings.outputs_patches:
            input_config = self.bundle.manifest.teacher.view
            return input_config.groups * input_config.group_size
        return settings.num_points

    def analyze(
        self, clouds: Clouds, request_context: RequestContext | None = None
    ) -> AnalyzeResponse:
        """Return each cloud's patches, scores and divisions, indexed in input point order."""
        check_analyze_cost(clouds, self.bundle.manifest)
        unpadded = remove_padding(clouds)
        cloud_indices = np.arange(len(clouds))
        context = BatchContext(
            self.analyzer,
            self.bundle.manifest,
            request_context or RequestContext(),
            unpadded.clouds if unpadded else clouds,
            classes=cloud_indices,  # analysis does not read the classes
            row_sizes=clouds.sizes,
        )
        patches = context.analyze_patches(cloud_indices)
        partition = context.analyze_divisions(cloud_indices)
        core_clouds = partition.clouds
        point_indices = core_clouds.point_indices
        source_clouds = np.repeat(cloud_indices, core_clouds.sizes)
        if unpadded:
            point_indices = unpadded.get_padded_indices(source_clouds, point_indices)
        divisions = np.full(len(clouds.points), -1, np.int32)
        divisions[point_indices + clouds.offsets[source_clouds]] = partition.cells
        # Duplicates, outliers and padding are in the division of the nearest sampled point.
        for m in np.flatnonzero(core_clouds.sizes < clouds.sizes):
            cloud_range = slice(*clouds.offsets[m : m + 2])
            core_range = slice(*core_clouds.offsets[m : m + 2])
            is_unassigned = divisions[cloud_range] < 0
            nearest_indices = find_nearest_sampled(
                core_clouds.xyz[core_range],
                clouds.points[cloud_range][is_unassigned],
                self.bundle.manifest.divider.view,
            )
            divisions[cloud_range][is_unassigned] = partition.cells[core_range][nearest_indices]
        center_indices = point_indices[patches.get_sampled_indices(patches.centers)]
        member_indices = point_indices[patches.get_sampled_indices(patches.members)]
        return AnalyzeResponse(center_indices, member_indices, patches.scores.copy(), divisions)

    def describe(self) -> Description:
        """Return the version, bundle, engine, steps and limits. Opens the teacher's engine."""
        teacher, divider = self.bundle.manifest.teacher, self.bundle.manifest.divider
        return Description(
            version=__version__,
            bundle=self.bundle.digest,
            engine=self.analyzer.get_engine_name("teacher"),
            teacher_origin=teacher.origin,
            divider_origin=divider.origin,
            groups=teacher.view.groups,
            group_size=teacher.view.group_size,
            divisions=divider.view.divisions,
            steps=tuple(STEP_CLASSES),
            limits=limits.get_limits(),
        )

    def close(self) -> None:
        """Release the analyzer's engines and threads."""
        self.analyzer.close()
