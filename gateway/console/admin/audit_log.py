"""The audit trail."""

import json
from typing import Any

from flask import Blueprint
from flask_babel import gettext as _

from gateway.accounts import audit
from gateway.base import inputs
from gateway.console import audit_words, pages
from gateway.services import actors
from models import AuditEvent

routes = Blueprint("audit_log", __name__, url_prefix="/audit")

# What an entry holds, and the words by which people look for that.
_ORDINARY_WORDS = {
    "enabled=off": "disable disabled suspend suspended block blocked ban banned deactivate deactivated 停用 禁用 封禁",
    "enabled=on": "enable enabled unblock unblocked activate activated 启用 解封",
    "add": "added create created new 添加 创建 新建",
    "remove": "removed delete deleted 移除 删除",
    "key remove": "revoke revoked 作废 吊销",
    "code remove": "revoke revoked 作废",
    "set": "change changed edit edited update updated 修改 设置",
    "rename=": "rename renamed 改名 重命名",
    "refund": "refunded 退款 扣回",
    "credit": "balance credited 余额 额度",
    "credit add": "top-up topup 充值",
    "credit remove": "debit debited 扣回",
    "mark-paid": "paid 已支付",
    "redeem": "redeemed 兑换",
    "_spend": "limit limits 限额 上限",
    "_per_minute": "limit limits 限额 上限",
    "open_requests": "limit limits 限额 上限",
    "is_admin": "administrator role 管理员",
    "sign up": "signup sign-up register registered 注册",
    "password": "reset 密码",
    "price": "prices 价格",
    "user": "users account customer 用户 账户",
    "key": "keys 密钥",
    "provider": "providers vendor 供应商 服务商",
    "model": "models 模型",
    "order": "orders 订单",
    "group": "groups 分组",
    "plan": "plans 套餐",
    "plan buy": "bought purchase purchased",
    "plan grant": "granted give gave",
    "plan revoke": "revoked end ended cancel cancelled",
    "code": "codes invitation 兑换码",
    "command line": "cli terminal 命令行",
}
_MAX_WORDS = 8


@routes.get("")
def index() -> str:
    wanted = [_meanings(word) for word in pages.argument("search").split()[:_MAX_WORDS]]
    page = pages.paged(lambda limit, offset: [_shown(event) for event in audit.matching(wanted, limit, offset)])
    return pages.render("admin/audit_log.html", page=page)


def _meanings(word: str) -> list[str]:
    plain = inputs.plain(word)
    meant = [text for text, words in _ORDINARY_WORDS.items() if plain in words.split()]
    # As it stands, "enable" would also find every `enabled=off`.
    return meant if plain in ("enable", "enabled") else [word, *meant, *audit_words.stored_as(word)]


def _shown(event: AuditEvent) -> dict[str, Any]:
    programs = {
        actors.COMMAND_LINE.name: _("The command line"),
        actors.ADMIN_API.name: _("The admin API"),
        actors.SCRIPT.name: _("A script"),
    }
    program = programs.get(event.actor) if event.actor_id is None else None
    changes = [
        (audit_words.name(name), audit_words.value(before), audit_words.value(after))
        for name, before, after in json.loads(event.changes or "[]")
    ]
    return {"event": event, "program": program, "action": audit_words.action(event.action), "changes": changes}
