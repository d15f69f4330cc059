"""One-to-one matching of two point sets with nearly minimal total Euclidean distance."""

import math

import numpy as np

from pointmix_proto.arrays import Array

from .jit import kernel

MAX_AUCTION_POINTS = 2048  # the largest sets that are matched in one auction
_MAX_PART_POINTS = 768  # the largest part into which larger sets are split
_MAX_RELATIVE_GAP = 0.004  # proven excess over the optimum; integer rounding adds at most 0.001
_MAX_COST = 1 << 28  # prices stay under four times this, so cost + price fits in int32
_MIN_MEAN_COST = 2000  # the mean integer cost above which rounding is negligible
_MAX_BATCH_COSTS = 1 << 16  # cost entries of auctions that run together; they fit in the L2 cache
_INT32_MAX = np.int32(2**31 - 1)


def match_points(points_a: Array, points_b: Array) -> Array:
    """Match M pairs of point sets, given as two (M, N, 3) float64 arrays.

    Returns a new (M, N) int32 array of permutations: points_a[m, i] is matched to
    points_b[m, result[m, i]]. Up to `MAX_AUCTION_POINTS` points, a matching costs at most 0.5% more
    than the optimum. Larger sets, which must be finite, are split along their widest axes into
    small parts, so that time grows about linearly.
    """
    if points_a.shape[1] <= MAX_AUCTION_POINTS:
        return _match_by_auction(points_a, points_b)
    return np.stack([_match_in_parts(a, b) for a, b in zip(points_a, points_b, strict=True)])


def _match_in_parts(points_a: Array, points_b: Array) -> Array:
    """Return the (N,) matching of two (N, 3) sets by recursive splitting.

    All parts have about the same size for any N, because the time for a part is quadratic.
    """
    point_count = len(points_a)
    part_count = math.ceil(point_count / _MAX_PART_POINTS)
    if part_count == 1:
        part_matching: Array = _match_by_auction(points_a[None], points_b[None])[0]
        return part_matching
    planar_a, planar_b = points_a.T.copy(), points_b.T.copy()
    axis = np.argmax(planar_a.var(1) + planar_b.var(1))
    lower_count = point_count * (part_count // 2) // part_count
    halves_a = _split_by_rank(planar_a[axis], lower_count)
    halves_b = _split_by_rank(planar_b[axis], lower_count)
    matching = np.empty(point_count, np.int32)
    for indices_a, indices_b in zip(halves_a, halves_b, strict=True):
        half_matching = _match_in_parts(points_a.take(indices_a, 0), points_b.take(indices_b, 0))
        matching[indices_a] = indices_b[half_matching]
    return matching


def _split_by_rank(values: Array, lower_count: int) -> tuple[Array, Array]:
    """Return the indices of the `lower_count` lowest values, and the indices of the others.

    Among equal values, lower indices rank first.
    """
    threshold = np.partition(values, lower_count)[lower_count]
    is_lower = values < threshold
    tie_count = lower_count - np.count_nonzero(is_lower)
    is_lower[np.flatnonzero(values == threshold)[:tie_count]] = True
    return np.flatnonzero(is_lower), np.flatnonzero(~is_lower)


@kernel
def match_patches(patches_a: Array, patches_b: Array) -> Array:
    """Return the (G,) int32 matching of two (G, K, 3) float64 sets of patches.

    The cost of a pair of patches is that of the best matching of their K points.
    """
    patch_count, patch_size = patches_a.shape[:2]
    patch_costs = np.zeros((1, patch_count, patch_count))
    repeated_patch = np.empty_like(patches_b)
    for i in range(patch_count):
        for j in range(patch_count):
            for k in range(patch_size):
                for axis in range(3):
                    repeated_patch[j, k, axis] = patches_a[i, k, axis]
        point_matchings = _match_by_auction(repeated_patch, patches_b)
        for j in range(patch_count):
            patch_costs[0, i, j] = _sum_distances(patches_a[i], patches_b[j], point_matchings[j])
    matchings = np.empty((1, patch_count), np.int32)
    scale = _MAX_COST / max(patch_costs.max(), 1e-290)
    _run_auctions((patch_costs * scale).astype(np.int32), matchings)
    matching: Array = matchings[0]
    return matching


@kernel
def _sum_distances(points_a: Array, points_b: Array, matching: Array) -> float:
    total = 0.0
    for i in range(len(points_a)):
        squared_distance = 0.0
        for axis in range(3):
            squared_distance += (points_a[i, axis] - points_b[matching[i], axis]) ** 2
        total += np.sqrt(squared_distance)
    return total


@kernel
def _match_by_auction(points_a: Array, points_b: Array) -> Array:
    """Return the (M, N) int32 matchings of two (M, N, 3) arrays, with one auction per pair."""
    pair_count, point_count = points_a.shape[:2]
    matchings = np.empty((pair_count, point_count), np.int32)
    max_batch_size = max(min(pair_count, _MAX_BATCH_COSTS // point_count**2), 1)
    costs = np.empty((max_batch_size, point_count, point_count), np.int32)
    max_distances = np.empty(max_batch_size)
    for start in range(0, pair_count, max_batch_size):
        batch_size = min(max_batch_size, pair_count - start)
        for k in range(batch_size):
            max_distances[k] = _compute_box_diagonal(points_a[start + k], points_b[start + k])
            _compute_costs(points_a[start + k], points_b[start + k], max_distances[k], costs[k])
        _run_auctions(costs[:batch_size], matchings[start : start + batch_size])
        for m in range(start, start + batch_size):
            max_distance = max_distances[m - start]
            total = _sum_distances(points_a[m], points_b[m], matchings[m])
            # With nearly identical sets or an outlier, the matched distances span too few integer
            # units. No distance in the optimum exceeds `total`, so clip there and solve again.
            while 0 < total < max_distance * (point_count * _MIN_MEAN_COST / _MAX_COST):
                max_distance = 2 * total
                _compute_costs(points_a[m], points_b[m], max_distance, costs[0])
                _run_auctions(costs[:1], matchings[m : m + 1])
                total = _sum_distances(points_a[m], points_b[m], matchings[m])
    return matchings


@kernel
def _compute_box_diagonal(points_a: Array, points_b: Array) -> float:
    """Return the length of the diagonal of the bounding box of both (N, 3) sets."""
    squared_length = 0.0
    for axis in range(3):
        low = high = points_a[0, axis]
        for i in range(len(points_a)):
            low = min(low, points_a[i, axis], points_b[i, axis])
            high = max(high, points_a[i, axis], points_b[i, axis])
        squared_length += (high - low) ** 2
    return float(np.sqrt(squared_length))


@kernel
def _compute_costs(points_a: Array, points_b: Array, max_distance: float, costs: Array) -> None:
    """Fill the (N, N) int32 `costs` with distances, where `max_distance` or more is `_MAX_COST`."""
    point_count = len(points_a)
    planar_b = np.empty((3, point_count))
    for j in range(point_count):
        for axis in range(3):
            planar_b[axis, j] = points_b[j, axis]
    scale = _MAX_COST / max_distance if max_distance > 0 else 0.0
    max_cost = np.float32(_MAX_COST)
    for i in range(point_count):
        x, y, z = points_a[i, 0], points_a[i, 1], points_a[i, 2]
        for j in range(point_count):
            dx = np.float32((planar_b[0, j] - x) * scale)
            dy = np.float32((planar_b[1, j] - y) * scale)
            dz = np.float32((planar_b[2, j] - z) * scale)
            distance = np.sqrt(dx * dx + dy * dy + dz * dz)
            costs[i, j] = np.int32(distance if distance < max_cost else max_cost)


@kernel
def _run_auctions(costs: Array, matchings: Array) -> None:
    """Fill (M, N) `matchings` for (M, N, N) `costs` by Bertsekas's auction with ε-scaling.

    Points of the first set are bidders, and points of the second set are items. An auction ends
    when its duality gap is small enough. It always terminates: every bid raises a price by at least
    ε >= 1, and prices are bounded.

    Within one auction, each bid depends on the previous one. The M auctions therefore share one
    queue, so that the processor overlaps their bids. Each has the result that it would have alone.
    """
    pair_count, point_count = matchings.shape
    prices = np.empty((pair_count, point_count), np.int32)
    owners = np.empty((pair_count, point_count), np.int32)  # each item's bidder, or -1
    slacks = np.empty((pair_count, point_count), np.int32)
    epsilons = np.empty(pair_count, np.int32)  # _INT32_MAX marks a finished auction
    queue = np.empty(pair_count * point_count, np.uint32)  # entries are pair << 16 | bidder
    for m in range(pair_count):
        epsilons[m] = _MAX_COST // 96
        _initialize_prices(costs[m], prices[m])
        for i in range(point_count):
            matchings[m, i] = i
            slacks[m, i] = _INT32_MAX
    while point_count > 1:
        queue_length = 0
        for i in range(point_count):
            for m in range(pair_count):
                must_bid = slacks[m, i] > epsilons[m]
                owners[m, np.uint32(matchings[m, i])] = -1 if must_bid else i
                queue[np.uint32(queue_length)] = m << 16 | i
                queue_length += must_bid
        _process_bids(costs, epsilons, queue[:queue_length], prices, owners, matchings)
        unfinished_count = 0
        for m in range(pair_count):
            if epsilons[m] < _INT32_MAX:
                epsilons[m] = _reduce_epsilon(
                    costs[m], matchings[m], epsilons[m], prices[m], slacks[m]
                )
                unfinished_count += epsilons[m] < _INT32_MAX
        if not unfinished_count:
            return


@kernel
def _initialize_prices(costs: Array, prices: Array) -> None:
    """Give a low price to an item that is far from the bidders. This saves a fifth of the time."""
    cost_sums = np.zeros(len(prices), np.float32)
    for i in range(len(prices)):
        for j in range(len(prices)):
            cost_sums[j] += np.float32(costs[i, j])
    for j in range(len(prices)):
        prices[j] = _MAX_COST - min(int(cost_sums[j] / len(prices)), _MAX_COST)


@kernel
def _process_bids(
    costs: Array, epsilons: Array, queue: Array, prices: Array, owners: Array, matchings: Array
) -> None:
    """Process the bidders in `queue`, and then those that they outbid, until all are matched."""
    queue_length = len(queue)
    point_count = matchings.shape[1]
    while queue_length:
        outbid_count = 0
        for queue_index in range(queue_length):
            m = np.uint32(queue[queue_index] >> 16)
            bidder = np.uint32(queue[queue_index] & 0xFFFF)
            best = _INT32_MAX
            for j in range(point_count):
                best = min(best, np.int32(costs[m, bidder, j] + prices[m, j]))
            second_best = _INT32_MAX
            first_index, last_index = _INT32_MAX, np.int32(0)  # of the items that tie for best
            for j in range(point_count):
                value = np.int32(costs[m, bidder, j] + prices[m, j])
                second_best = min(second_best, _INT32_MAX if value == best else value)
                first_index = min(first_index, np.int32(j) if value == best else _INT32_MAX)
                last_index = max(last_index, np.int32(j) if value == best else np.int32(0))
            item = np.uint32(first_index)
            margin = second_best - best if first_index == last_index else 0
            prices[m, item] += epsilons[m] + margin
            queue[np.uint32(outbid_count)] = m << 16 | owners[m, item]
            outbid_count += owners[m, item] >= 0
            owners[m, item] = bidder
            matchings[m, bidder] = item
        queue_length = outbid_count


@kernel
def _reduce_epsilon(
    costs: Array, matching: Array, epsilon: int, prices: Array, slacks: Array
) -> int:
    """Return the next, smaller ε, or `_INT32_MAX` if the duality gap is small enough.

    Also fills `slacks` with how much more each bidder pays than for its best item, and lowers all
    `prices` so that the lowest is 0.
    """
    point_count = len(matching)
    total_cost = 0
    gap = 0
    min_price = _INT32_MAX
    for i in range(point_count):
        item = np.uint32(matching[i])
        best = _INT32_MAX
        for j in range(point_count):
            best = min(best, np.int32(costs[i, j] + prices[j]))
        slacks[i] = costs[i, item] + prices[item] - best
        total_cost += costs[i, item]
        gap += slacks[i]
        min_price = min(min_price, prices[i])
    allowed_gap = _MAX_RELATIVE_GAP * (total_cost - gap)  # the optimum is >= total_cost - gap
    if gap <= allowed_gap or epsilon == 1 or total_cost == 0:
        return int(_INT32_MAX)
    for j in range(point_count):
        prices[j] -= min_price
    return max(epsilon // 10, min(int(allowed_gap / point_count), epsilon - 1), 1)
