"""Tell by its name whether a column, tag or attribute describes a product, or is the shop's own business."""

import re
from collections.abc import Iterable
from functools import lru_cache

from poet.text.aspects import fold

_ATTRIBUTE = re.compile(
    r"""(product\ |item\ |商品|产品|宝贝)?
    ( colou?r|size|material|fabric|composition|brand|category|pattern|style|fit|gender|season|occasion|shape|finish
    | neckline|collar|sleeves?(\ length)?|closure|length|width|height|depth|weight|capacity|volume|dimensions?
    | 颜色(分类)?|尺码|尺寸|材质(成分)?|面料|成分|品牌|类目|品类|分类|图案|风格|版型|款式|(适用)?(性别|季节|场景|人群)
    | 领型|袖长|袖型|衣长|裙长|裤长|腰型|长度|宽度|高度|重量|容量|净含量|规格|产地 )
    s?(\ ?[(\[].*)?""",  # a unit may follow
    re.VERBOSE,
)
_INTERNAL = re.compile(
    r"""\b( prices?|msrp|rrp|costs?|margin|profit|tax|vat|discount|revenue|currency|orders?
        | sales?|sold|promotions?|clearance|best\ ?sellers?
        | stock|inventory|qty|quantity|warehouse|supplier|shipping|delivery|availability|available
        | id|sku|upc|ean|gtin|mpn|barcode|code|url|link|slug|handle|seo|meta|layout|options|container|gift\ message
        | status|published|active|enabled|visib(le|ility)|hidden|featured|recommend(s|ed)|new|flags?|rank|rating
        | date|time|created|updated|modified|notes?|comments?|remarks?|memo|internal|private|todo
        | owner|author|editor|buyer|customer|contact|e-?mail|phone\ number|address|password
        | views|visitors|clicks|impressions|source|sheet|error|confidence|doubts|review(s|ed|er)?|unnamed )\b
    | 价|成本|利润|毛利|税|折扣|促销|佣金|金额|销量|销售|订单|库存|数量|仓|供应商|供货|运费|物流|发货
    | 编码|编号|条码|条形码|货号|序号|链接|网址|状态|上架|下架|日期|时间|备注|内部|审核
    | 负责|运营|联系|电话|地址|访客|浏览|点击|曝光|转化|来源""",
    re.VERBOSE,
)


def is_attribute(name: str) -> bool:
    """Return whether a name is that of a common attribute, such as Colour or 材质."""
    return bool(_ATTRIBUTE.fullmatch(_words(name)))


@lru_cache(2**12)
def is_internal(name: str) -> bool:
    """Return whether a name speaks of prices, stock, people, traffic or the shop's own flags."""
    return name.lstrip().startswith("_") or bool(_INTERNAL.search(_words(name)))


def public(names: Iterable[str]) -> list[str]:
    """Return the names that are not internal."""
    return [name for name in names if not is_internal(name)]


def _words(name: str) -> str:
    return fold(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name))
