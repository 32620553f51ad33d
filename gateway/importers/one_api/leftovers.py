"""What a site has set up that an import does not carry."""

from gateway.importers.one_api.options import Options
from gateway.importers.report import Report, Topic

# Each feature with the options that show it to be in use.
_FEATURES = {
    "payment settings": ("EpayId", "StripeApiSecret", "CreemApiKey", "TopUpLink"),
    "the mail server": ("SMTPServer",),
    "sign-in through other services": (
        *("GitHubOAuthEnabled", "LinuxDOOAuthEnabled", "WeChatAuthEnabled", "TelegramOAuthEnabled", "OidcEnabled"),
        *("oidc.enabled", "discord.enabled", "LarkClientId"),
    ),
    "the captcha": ("TurnstileCheckEnabled",),
    "credit for new and referred users": ("QuotaForNewUser", "QuotaForInviter", "QuotaForInvitee"),
    "top-up rates by group": ("TopupGroupRatio",),
    "the daily check-in": ("checkin_setting.enabled",),
    "rate limits": ("ModelRequestRateLimitEnabled",),
    "the list of forbidden words": ("SensitiveWords",),
    "the home page and footer": ("HomePageContent", "About", "Footer", "Logo"),
}


def note(options: Options, report: Report) -> None:
    for feature, names in _FEATURES.items():
        if found := [name for name in names if options.text(name) not in ("", "false", "0", "{}")]:
            report.note(Topic.SETTING, feature, ", ".join(found))
    if options.text("general_setting.quota_display_type") not in ("", "USD"):
        report.note(Topic.SETTING, "the display currency", "the balance routes answer in dollars here")
    report.note(Topic.SETTING, "request logs and past orders", "keep a copy of the old database for them")
    report.note(Topic.SETTING, "access tokens", "scripts need this gateway's admin API and its token")
    report.note(Topic.SETTING, "sign-up", "it is as `gateway admin sign-up` last set it, at first closed")
